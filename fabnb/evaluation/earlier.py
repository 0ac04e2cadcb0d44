"""Let models see the units that ran before, where that helps to predict."""

from fabnb.config.settings import Feedback
from fabnb.models.earlier_choice import choose_earlier
from fabnb.policy.intake import Intake
from fabnb.study.audit import Audit
from fabnb.study.study import Study


def with_earlier_units(
    study: Study, intake: Intake, options: Feedback, audit: Audit
) -> tuple[Study, Intake]:
    """The study with such inputs, and an intake that gives them to new units too."""
    earlier, gain = choose_earlier(study, options)
    if earlier is None:
        return study, intake
    audit.note(
        "Models also see the units that ran before in the same chamber, which cut a quick "
        f"model's squared error on validation units by {gain:.0%}. Score with the log, which "
        "remembers them."
    )
    earlier = earlier.remembering(study)
    return earlier.added_to(study), intake.model_copy(update={"earlier": earlier})
