"""Loading flows: resolve a ref to a file or folder, import it, and pick the flow from it."""

from hmz.loading._listing import FlowEntry, list_flows
from hmz.loading._loader import Loader
from hmz.loading._refs import Ref, parse_ref
from hmz.loading._sources import flow_paths_in

__all__ = ["FlowEntry", "Loader", "Ref", "flow_paths_in", "list_flows", "parse_ref"]
