"""From a Subgraph and a call's signature to a native Program. `pipeline` lists the passes."""
