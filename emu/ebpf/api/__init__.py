"""The user's side: views of the state, and the steps that change it."""
