"""A JPEG decoder that does a whole batch in seven launches, with libjpeg-turbo's pixels."""
