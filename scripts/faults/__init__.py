"""`scripts/chaos`: real processes under real faults. It harms only what it has started itself."""
