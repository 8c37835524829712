"""From a program that went wrong to a folder: grouping, shrinking, writing and listing."""
