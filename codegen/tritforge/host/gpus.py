"""Which of llama.cpp's GPU back ends this machine can use. The drivers are asked before anything is built."""

import ctypes
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Literal

from tritforge.errors import BuildError
from tritforge.host.compilers import NoCompilerError, find_compilers
from tritforge.host.platforms import HERE

Backend = Literal["cuda", "metal", "vulkan"]

NO_GPU = "leave out --gpu to run on the CPU"
VULKAN_PACKAGES = "on Debian, the packages glslc, libvulkan-dev and spirv-headers"
_SOFTWARE_DEVICE = 4  # VK_PHYSICAL_DEVICE_TYPE_CPU


def choose_backend() -> Backend:
    backend = _with_a_gpu()
    with suppress(NoCompilerError):
        if not find_compilers().zig:
            return backend
    raise BuildError(
        f"the {backend} back end needs the system's own compiler",
        remedy="install GCC or Clang and name it in CC and CXX, or leave out --gpu",
    )


def _with_a_gpu() -> Backend:
    if HERE == ("Darwin", "aarch64"):
        return "metal"
    if (against_cuda := _against_cuda()) is None:
        return "cuda"
    if (against_vulkan := _against_vulkan()) is None:
        return "vulkan"
    raise BuildError(f"no GPU can be used: {against_cuda}, and {against_vulkan}", remedy=NO_GPU)


def _driver(name: str, on_windows: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(on_windows if HERE.system == "Windows" else name)
    except OSError:
        return None


def _against_cuda() -> str | None:
    driver, count = _driver("libcuda.so.1", "nvcuda.dll"), ctypes.c_int()
    if driver is None:
        return "there is no NVIDIA driver"
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        return "the NVIDIA driver finds no GPU"
    if HERE.system == "Windows":
        return "CUDA on Windows needs MSVC, which cannot build our engine"
    if not shutil.which(os.environ.get("CUDACXX", "nvcc")):
        return "CUDA needs the CUDA Toolkit's nvcc on the PATH"
    return None


def _against_vulkan() -> str | None:
    if not (kinds := _vulkan_devices()):
        return "no Vulkan driver finds a device"
    if set(kinds) == {_SOFTWARE_DEVICE} and "GGML_VK_VISIBLE_DEVICES" not in os.environ:
        return "Vulkan has only a software device, which is slower than our kernels"
    if not (
        shutil.which("glslc") or shutil.which("glslc", path=Path(os.environ.get("VULKAN_SDK", ""), "bin"))
    ):
        return f"Vulkan needs its SDK ({VULKAN_PACKAGES})"
    return None


def _vulkan_devices() -> list[int]:
    """The kind of each."""
    loader, instance = _driver("libvulkan.so.1", "vulkan-1.dll"), ctypes.c_void_p()
    request = (ctypes.c_uint32 * 16)(1)  # a VkInstanceCreateInfo that has only its type
    if loader is None or loader.vkCreateInstance(request, None, ctypes.byref(instance)):
        return []
    devices, count = (ctypes.c_void_p * 64)(), ctypes.c_uint32(64)
    failed = loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), devices) < 0
    kinds = []
    for device in () if failed else devices[: count.value]:
        properties = (ctypes.c_uint32 * 512)()
        loader.vkGetPhysicalDeviceProperties(ctypes.c_void_p(device), properties)
        kinds.append(properties[4])  # after two versions and two ids
    loader.vkDestroyInstance(instance, None)
    return kinds
