"""What a guest holds at one moment: values, variables and expressions."""
