"""Prints the median seconds of `veilflow.mask` on a frame of customers, and saves the masked frame.

Its arguments are the frame's library, the number of calls, the source file and the target file.
"""

import sys
import timeit
from statistics import median

import polars
import veilflow

from .customers import CUSTOMERS

if __name__ == "__main__":
    library, calls, source, target = sys.argv[1:]
    rows = polars.read_parquet(source, columns=[column.name for column in CUSTOMERS.copied])
    frame = {"pyarrow": rows.to_arrow, "polars": rows.clone, "pandas": rows.to_pandas}[library]()
    rules = CUSTOMERS.masks()
    # The first call, which loads the word lists, is not timed.
    masked = veilflow.mask(frame, rules)
    print(median(timeit.repeat(lambda: veilflow.mask(frame, rules), number=1, repeat=int(calls))))
    # The types that pandas lacks come back as others.
    polars.DataFrame(masked).cast(rows.schema).write_parquet(target)
