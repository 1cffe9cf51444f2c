"""Reading tables as people, programs and spreadsheets save them."""
