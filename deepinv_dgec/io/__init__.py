"""Reading and writing files, without importing torch."""

from deepinv_dgec.io.geometry import Geometry
from deepinv_dgec.io.given import open_maps, read_mask
from deepinv_dgec.io.raw import RawScan
from deepinv_dgec.io.read import open_scan, read_array
from deepinv_dgec.io.write import write_images

__all__ = [
    "Geometry",
    "RawScan",
    "open_maps",
    "open_scan",
    "read_array",
    "read_mask",
    "write_images",
]
