"""Where the records of TFRecord and tar shards lie. Each shard is scanned once, by itself.

A shard's index is a run of 16-byte rows: one for each record, and then its records' names. The runs
of the shards that were scanned together make a *pack*, which is a file that never changes. A
*catalogue* has a summary of each shard, and says where its run lies. Both are kept in the cache
folder, or beside the shards by `build_index`.
"""
