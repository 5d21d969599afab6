"""D-GEC beside other methods, on problems whose answer is known. ``dgec compare`` and the benchmarks share it."""
