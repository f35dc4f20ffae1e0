"""What every layer needs from the machine: compiled kernels, threads, progress and safe writes."""
