"""The study of Roll et al.: the depth at which each feature is most linearly decodable."""
