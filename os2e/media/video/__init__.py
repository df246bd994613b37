"""Video containers and codecs, by way of PyAV."""
