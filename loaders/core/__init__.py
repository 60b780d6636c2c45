"""CO-RE: relocating a program against another kernel's types."""
