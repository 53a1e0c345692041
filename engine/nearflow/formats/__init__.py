"""Files of events and of outputs. A format's library loads only when that format is used."""

from nearflow.formats.covariance import read_matrix
from nearflow.formats.encoders import Encoder, encoder_for
from nearflow.formats.writers import Writer, open_writer

__all__ = ["Encoder", "Writer", "encoder_for", "open_writer", "read_matrix"]
