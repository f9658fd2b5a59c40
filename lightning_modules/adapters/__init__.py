"""Other people's networks, behind the `Model` contract."""
