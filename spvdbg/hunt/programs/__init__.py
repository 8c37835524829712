"""Seeded programs with their inputs. They are plain data, made without TVM."""
