"""These tests need a CUDA GPU, and fail without one. `make gpu-check` runs them. They need no network."""

import gc

import pytest
import torch


@pytest.fixture
def limit_memory():
    """Lets torch's allocator take so many further bytes of the GPU, in this process alone."""

    def limit(count):
        gc.collect()
        torch.cuda.empty_cache()
        allowed = torch.cuda.memory_reserved() + count
        torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.get_device_properties().total_memory)

    yield limit
    torch.cuda.set_per_process_memory_fraction(1.0)
