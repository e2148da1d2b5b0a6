"""`bayespe compare`."""

from argparse import Namespace

from langchain_bayespe.cli.building import load_classifier, truths
from langchain_bayespe.cli.console import Exit, show
from langchain_bayespe.cli.paths import check_outputs
from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.evaluation.comparison import compare
from langchain_bayespe.tables.labelled import read_labelled
from langchain_bayespe.tables.source import Source


def run(args: Namespace) -> Exit:
    """Compare two saved classifiers on labelled rows."""
    check_outputs(args)
    own = Namespace(**vars(args) | {"file": args.old, "model": args.old_model or args.model})
    old, new = (load_classifier(each, args.cache or True) for each in (own, args))
    if type(old) is not type(new):
        raise ConfigurationError("One file holds a tagger and the other a classifier. Compare two of a kind.")
    rows = read_labelled(Source.of(args), new.task.fields, tags=bool(new.tags))
    labels = rows.known_labels(
        [label for each in (old, new) for label in (each.tags or each.task).labels], may_be_new=True
    )
    with rows.named_in_errors():
        result = compare(
            old, new, rows.inputs, truths(labels, tags=bool(new.tags)), error_cost=args.error_cost, groups=rows.groups
        )
    result = result.model_copy(
        update={"changes": [each.model_copy(update={"row": rows.numbers[each.row]}) for each in result.changes]}
    )
    show(result.to_json() if args.json else result)
    passes = result.verdict == "better" or (result.verdict == "unclear" and not args.require_better)
    return Exit.OK if passes else Exit.NOT_MET
