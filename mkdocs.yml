site_name: airflow-mltrain
site_description: Airflow operators that train models on Azure Batch, Kubernetes, Vertex AI or a laptop.
use_directory_urls: false

nav:
  - Quick start: index.md
  - Guides:
      - Bring your own script: your-script.md
      - Train a Python function: functions.md
      - Recipes: recipes.md
      - Metrics and curves: metrics.md
      - Checkpoints and output: checkpoints.md
      - Fail-over, spot GPUs and deadlines: train.md
      - Add training to a DAG: your-dag.md
      - Sweeps and early stopping: sweeps.md
      - Templates and forms: arguments.md
      - Overrides: overrides.md
      - Debug a hang or a failure: debugging.md
      - Test your DAG: testing-your-dag.md
      - Staging data: data.md
      - Schedules and backfills: schedules.md
      - Skip work that is done: cache.md
      - Promote a model: promotion.md
      - Track experiments in MLflow: mlflow.md
      - The Training page: ui.md
  - Operate:
      - MWAA, Composer and Helm: managed-airflow.md
      - Running a shared pool: shared-pools.md
      - Metrics, lineage and alerts: monitoring.md
      - Docker Compose: compose.md
  - Backends:
      - On this machine: local.md
      - Azure Batch: azure-batch.md
      - Azure resources: azure-resources.md
      - Kubernetes: kubernetes.md
      - From KubernetesPodOperator: from-kubernetes-pod-operator.md
      - Vertex AI: vertex.md
  - Look up:
      - Reference: reference.md
      - Failures: failures.md
      - Command line: command-line.md
      - The launcher: launcher.md
      - Guarantees: guarantees.md
      - Performance: performance.md
  - Contributing:
      - Running the tests: testing.md
      - Architecture: architecture.md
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
