"""The macOS Keychain, where a CLI may save a renewed login."""

from hmz.flows.errors import EnvConnectionError, EnvError, EnvFileNotFound
from hmz.plugins._machines import Machine


async def keychain_folders(machine: Machine) -> list[str]:
    """Return the user's Keychain folder if it exists, since a fence creates a missing path."""
    folder = f"{machine.home}/Library/Keychains"
    try:
        await machine.read(folder)
    except EnvConnectionError:
        raise
    except EnvError as error:  # Reading a folder always fails, but says whether it is there.
        return [] if isinstance(error, EnvFileNotFound) else [folder]
    return []
