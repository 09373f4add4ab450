"""The dialogs that ask for options."""
