"""What each page draws. A view calls the same core functions as the commands do."""
