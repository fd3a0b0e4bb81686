"""Containers of records: tar, TFRecord, RecordIO and LMDB."""
