"""From pixels to answers: views, the engine, fusion, and the bundle that ships them."""
