"""`spvdbg record`: runs a program under the layer, and makes a case of its journal."""
