site_name: airflow-mltrain
site_description: Airflow operators that train models on Azure Batch, Kubernetes, Vertex AI or a laptop.
use_directory_urls: false

nav:
  - Quick start: index.md
  - Upgrading: upgrading.md
  - Run your code:
      - Your own script: your-script.md
      - Hugging Face, Lightning, Keras and others: recipes.md
      - A Python function: functions.md
      - Checkpoints and resuming: checkpoints.md
      - Metrics and curves: metrics.md
  - Spend less:
      - Fail-over, spot GPUs and deadlines: train.md
      - Sweeps and early stopping: sweeps.md
      - Caching: cache.md
  - Build a pipeline:
      - Add training to a DAG: your-dag.md
      - Stage data: data.md
      - Schedules, backfills and warm starts: schedules.md
      - Promote and roll back: promotion.md
      - MLflow: mlflow.md
      - Test your DAG: testing-your-dag.md
  - See what happened:
      - The Training page: ui.md
      - Debug a hang or a failure: debugging.md
      - Alerts, StatsD and lineage: monitoring.md
  - Backends:
      - This machine: local.md
      - Kubernetes: kubernetes.md
      - Vertex AI: vertex.md
      - Azure Batch: azure-batch.md
  - Run a platform:
      - MWAA, Composer and Helm: managed-airflow.md
      - Docker Compose: compose.md
      - From KubernetesPodOperator: from-kubernetes-pod-operator.md
      - A shared Batch pool: shared-pools.md
      - Batch accounts and Lustre: azure-resources.md
  - Reference:
      - Arguments, result and settings: reference.md
      - Failure reasons: failures.md
      - Command line: command-line.md
      - Templates and forms: arguments.md
      - Overrides: overrides.md
      - Glossary: glossary.md
      - Guarantees: guarantees.md
      - What was tested: tested.md
      - Performance: performance.md
  - Internals:
      - Contributing: contributing.md
      - Running the tests: testing.md
      - Architecture: architecture.md
      - The launcher: launcher.md
      - Adding a backend: new-backend.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The site loads nothing from another host.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      custom_templates: docs/.templates
      handlers:
        python:
          options:
            docstring_style: sphinx
            # Shared arguments arrive through **kwargs. tests/docs checks the names instead.
            docstring_options: {warnings: false}
            heading_level: 3
            members: false
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
