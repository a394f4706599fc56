"""The types of the operators' arguments. Each says what an editor accepts, and what parses it.

A named parameter with such a type is a template field, and needs no other declaration.
"""

import os
from collections.abc import Mapping, MutableMapping, Sequence
from datetime import datetime, timedelta
from typing import Annotated, Any, TypedDict

from airflow.sdk import DAG, TaskGroup, XComArg

from airflow_mltrain.model import early_stop, hyperparameters, metric_patterns, units

from . import arguments, inputs, map_keys
from .declared import Parse as Parse

Given = str | XComArg | None
"""What every argument takes: text or a template, another task's output, or nothing."""
Path = os.PathLike[str] | Given
Items = Sequence[Any] | Given
Dict = Mapping[str, Any] | Given

Text = Annotated[Given, Parse(arguments.text)]
Flag = Annotated[bool | Given, Parse(arguments.flag)]
Count = Annotated[int | Given, Parse(units.parse_count)]
CountOrZero = Annotated[int | Given, Parse(units.parse_count_or_zero)]
Priority = Annotated[int | Given, Parse(units.parse_priority)]
Duration = Annotated[timedelta | float | Given, Parse(units.parse_duration)]
DurationOrZero = Annotated[timedelta | float | Given, Parse(units.parse_duration_or_zero)]
Size = Annotated[int | Given, Parse(units.parse_size)]
Cpus = Annotated[float | Given, Parse(units.parse_cpus)]
Money = Annotated[float | Given, Parse(units.parse_money)]
Url = Annotated[Path, Parse(arguments.url)]
WritableUrl = Annotated[Path, Parse(arguments.writable_url)]
NodeFolder = Annotated[Path, Parse(arguments.node_folder)]
Command = Annotated[Items, Parse(arguments.command, verbatim=True)]
ShellCommands = Annotated[Items, Parse(arguments.shell_commands, verbatim=True)]
Requirements = Annotated[Items | Path, Parse(arguments.requirements, sparse=True)]
Hyperparameters = Annotated[Dict, Parse(hyperparameters.parse, sparse=True)]
FlagFormat = Annotated[Given, Parse(hyperparameters.parse_format)]
MetricPatterns = Annotated[Dict, Parse(metric_patterns.parse, verbatim=True)]
EarlyStop = Annotated[Dict, Parse(early_stop.parse)]
Cache = Annotated[bool | timedelta | float | Given, Parse(units.parse_max_age)]
Env = Annotated[Dict, Parse(arguments.env)]
Secrets = Annotated[Dict, Parse(arguments.secrets)]
Inputs = Annotated[Dict, Parse(inputs.parse)]
MapKey = Annotated[int | Given, Parse(map_keys.parse)]
Labels = Annotated[Dict, Parse(arguments.labels)]
CheckpointMarker = Annotated[Given, Parse(arguments.checkpoint_marker)]
ResumeMode = Annotated[Given, Parse(arguments.resume_mode)]
Overrides = Annotated[Dict | Path, Parse(arguments.dict_or_file)]
Compute = Annotated[Dict, Parse(arguments.compute)]


class AirflowArguments(TypedDict, total=False):
    """Those of `BaseOperator`. A test holds this, and the two below, to the real signatures."""

    task_id: str
    task_display_name: str | None
    dag: DAG | None
    task_group: TaskGroup | None
    default_args: dict[str, Any] | None
    params: MutableMapping[str, Any] | None
    owner: str
    email: str | Sequence[str] | None
    email_on_retry: bool
    email_on_failure: bool
    retries: int | None
    retry_delay: timedelta | float
    retry_exponential_backoff: float
    max_retry_delay: timedelta | float | None
    retry_policy: Any
    start_date: datetime | None
    end_date: datetime | None
    depends_on_past: bool
    ignore_first_depends_on_past: bool
    wait_for_past_depends_before_skipping: bool
    wait_for_downstream: bool
    trigger_rule: str
    priority_weight: int
    weight_rule: Any
    queue: str
    pool: str | None
    pool_slots: int
    max_active_tis_per_dag: int | None
    max_active_tis_per_dagrun: int | None
    sla: timedelta | None
    execution_timeout: timedelta | None
    on_execute_callback: Any
    on_failure_callback: Any
    on_success_callback: Any
    on_retry_callback: Any
    on_skipped_callback: Any
    pre_execute: Any
    post_execute: Any
    resources: dict[str, Any] | None
    run_as_user: str | None
    executor: str | None
    executor_config: dict[str, Any] | None
    map_index_template: str | None
    render_template_as_native_obj: bool | None
    do_xcom_push: bool
    multiple_outputs: bool
    inlets: Any
    outlets: Any
    doc: str | None
    doc_md: str | None
    doc_json: str | None
    doc_yaml: str | None
    doc_rst: str | None
    logger_name: str | None
    allow_nested_operators: bool


class WaitingArguments(AirflowArguments, total=False):
    deferrable: Flag
    poll_interval: Duration


class TrainingArguments(WaitingArguments, total=False):
    conn_id: Text
    command: Command
    hyperparameters: Hyperparameters
    flag_format: FlagFormat
    image: Text
    code: Url
    requirements: Requirements
    setup: ShellCommands
    launcher: Flag
    env: Env
    secrets: Secrets
    inputs: Inputs
    storage: WritableUrl
    storage_conn_id: Text
    output_uri: WritableUrl
    checkpoint_uri: WritableUrl
    output_dir: NodeFolder
    checkpoint_dir: NodeFolder
    checkpoint_marker: CheckpointMarker
    resume_mode: ResumeMode
    metric_patterns: MetricPatterns
    early_stop: EarlyStop
    cache: Cache
    tracking_conn_id: Text
    cpus: Cpus
    memory: Size
    gpus: CountOrZero
    nodes: Count
    max_runtime: Duration
    max_queue_time: Duration
    stall_timeout: Duration
    keep_on_failure: DurationOrZero
    grace_period: DurationOrZero
    max_preemptions: CountOrZero
    max_cost: Money
    price_per_hour: Money
    wait: Flag
    labels: Labels
    overrides: Overrides
    map_key: MapKey
