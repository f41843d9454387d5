"""Loading flows: resolve a ref to a file or folder, import it, and pick the flow from it."""

from hmz.loading._listing import FlowEntry, list_flows
from hmz.loading._loader import Loader
from hmz.loading._names import flow_names_of
from hmz.loading._refs import Ref, parse_ref

__all__ = ["FlowEntry", "Loader", "Ref", "flow_names_of", "list_flows", "parse_ref"]
