"""`saliency run`."""

from typing import Annotated

import typer

from saliency_flows.cli.options import (
    ClusterOption,
    Device,
    DeviceOption,
    WorkersOption,
    exit_if_failed,
)


def command(
    file: Annotated[str, typer.Argument(metavar="EXPERIMENT.toml", help="What to do, and where.")],
    workers: WorkersOption = None,
    cluster: ClusterOption = None,
    device: DeviceOption = Device.auto,
) -> None:
    """Run an experiment: extract, train, predict, evaluate and report."""
    from saliency_core.io import urls
    from saliency_flows.cluster.handle import Cluster
    from saliency_flows.console import say
    from saliency_flows.steps.experiment_settings import load_experiment

    with Cluster(cluster, workers=workers, device=str(device)) as handle:
        plan = load_experiment(file)  # mistakes show before a server is started
        from saliency_flows.experiment import experiment

        summary = experiment(plan, cluster=handle)
    if summary.evaluations:
        print("\n\n".join(evaluation.describe() for evaluation in summary.evaluations))
    for evaluation in summary.evaluations:
        for note in evaluation.notes():
            say(f"{evaluation.dataset}: {note}")
    if plan.train:
        say(f"Model: {urls.display(urls.join(plan.out, 'models', summary.model_id))}")
    if summary.report:
        say(f"Report: {urls.display(summary.report)}")
    if summary.fault:
        say(f"The run has failed. {summary.fault}")
    exit_if_failed(summary.failures, summary.failed)
