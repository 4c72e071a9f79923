"""What an agent asks of the person."""

from omni.core.model import Frozen


class Inquiry(Frozen):
    """The agent's own question to the person. Its answer grants nothing: rules still judge whatever follows."""

    text: str
    choices: tuple[str, ...] = ()
    """Suggestions. The person may write something else."""
