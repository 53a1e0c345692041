FROM python:3.12-slim

COPY pyproject.toml README.md /source/
COPY engine /source/engine
RUN pip install --no-cache-dir '/source[hdf5,kafka,parquet]' \
    && useradd --create-home nearflow \
    && install --directory --owner nearflow /home/nearflow/.cache

USER nearflow
WORKDIR /home/nearflow
# Kernels are compiled for the CPU that they run on, so at first use. A volume here keeps them.
ENV NUMBA_CACHE_DIR=/home/nearflow/.cache/numba

ENTRYPOINT ["nearflow"]
CMD ["--help"]
