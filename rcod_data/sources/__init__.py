"""Source datasets: directory layouts, image and mask pairing, class lists, labels and splits."""
