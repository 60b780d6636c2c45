"""Control-flow and dataflow analyses, for any ISA."""
