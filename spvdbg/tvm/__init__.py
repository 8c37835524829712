"""Everything that touches TVM. Nothing here imports TVM until it is used."""
