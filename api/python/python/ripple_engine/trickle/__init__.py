"""The builder and the changes of Trickles, at the paths that Duckstring's users import them from."""
