"""`Dataset` and its views. A new view subclasses `Dataset`, or `View` if it has one parent."""
