site_name: hmz
site_dir: build/manual
strict: true
hooks: [scripts/manual_pages.py]

theme:
  name: readthedocs
  navigation_depth: 2

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true
      toc_depth: 2

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_", "^_(forward|derive|clis|cpu_count|gpu_count|gpu_memory|hosts|image|instructions|mcp_servers|memory|permission|skills|tools|writable|asks_person)$"]
            merge_init_into_class: true
            members_order: alphabetical
            show_if_no_docstring: true
            show_labels: false
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false

nav:
  - hmz: README.md
  - Using hmz:
      - docs/overnight.md
      - docs/projects.md
      - docs/backlog.md
      - docs/detached.md
      - docs/reports.md
      - docs/web.md
      - docs/prompt.md
      - docs/ci.md
      - docs/drivers.md
      - docs/security.md
      - docs/gateway.md
      - docs/containers.md
      - docs/troubleshooting.md
      - docs/reference.md
      - docs/limits.md
      - docs/performance.md
  - Writing flows:
      - docs/first-flow.md
      - docs/loops.md
      - docs/calling-flows.md
      - docs/labels.md
      - docs/hooks.md
      - docs/tools.md
      - docs/network.md
      - docs/environments.md
      - docs/testing.md
      - docs/flowverses.md
      - docs/styles.md
      - docs/humanize.md
  - Extending hmz:
      - docs/plugins.md
      - docs/architecture.md
      - CONTRIBUTING.md
  - Distributions:
      - hmz-core/README.md
      - hmz-driver-acp/README.md
      - hmz-driver-claude/README.md
      - hmz-driver-codex/README.md
      - hmz-driver-copilot/README.md
      - hmz-driver-dsh/README.md
      - hmz-driver-fake/README.md
      - hmz-driver-kimi/README.md
      - hmz-driver-pi/README.md
      - hmz-env-container/README.md
      - hmz-env-local/README.md
      - hmz-env-remote/README.md
      - hmz-env-worktree/README.md
      - hmz-gateway/README.md
      - hmz-notify/README.md
      - hmz-testkit/README.md
      - hmz-tui/README.md
      - hmz-web/README.md
      - flowverses/fabric/README.md
      - flowverses/git/README.md
      - flowverses/local/README.md
      - flowverses/official/README.md
  - API:
      - docs/api/flows.md
      - docs/api/errors.md
      - docs/api/sdk.md
      - docs/api/plugins.md
      - docs/api/events.md
