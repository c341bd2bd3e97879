"""`rcod review --browser`: a local page that confirms boxes and assigns classes in bulk."""
