"""The MkDocs hook that lays the manual out like the repository, so its links work in both."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_PAGES = ("*.md", "docs/**/*.*", "hmz-*/README.md", "flowverses/*/README.md")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    root = Path(config.docs_dir).parent
    theme = [file for file in files if file.src_dir != config.docs_dir]
    pages = [
        File(str(path.relative_to(root)), str(root), config.site_dir, config.use_directory_urls)
        for pattern in _PAGES
        for path in root.glob(pattern)
    ]
    return Files([*theme, *pages])
