"""From a ref to a folder, from the folder to a module, and from the module to a flow."""

from hmz.loading._catalogue import FlowEntry, catalogue
from hmz.loading._loader import Loader
from hmz.loading._refs import Ref, parse_ref

__all__ = ["FlowEntry", "Loader", "Ref", "catalogue", "parse_ref"]
