"""From a graph to a plan of launches, backward pass included."""
