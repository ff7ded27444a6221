"""What the coordinator asks of a site for a forest."""

from federation.errors import ProtocolError
from federation.methods.forest.recipient import Recipient
from federation.methods.forest.results import Assessment, Receipt
from federation.methods.forest.settings import ForestSettings
from federation.methods.forest.sharing import Contribution, Offer, check_trees, make_offer
from federation.methods.forest.validation import cross_validate
from federation.models.trees.settings import Growth
from federation.protocol.messages import Message, Nothing
from federation.protocol.site import Site
from federation.protocol.steps import Release, step

MODEL_FILE = "forest.npz"
_RECIPIENT = "forest recipient"


class Order(Message):
    growth: Growth


class Pool(Message):
    """Every site's trees, broadcast once."""

    contributions: dict[str, Contribution]
    settings: ForestSettings


@step("forest.train", stage="train", reusable=True)
def train(site: Site, request: Order) -> Release[Offer]:
    """What leaves the site: its trees, rounded counts of patients and events, and a coarse hazard."""
    offer = make_offer(site, request.growth)
    return Release(offer, smallest_cell=site.policy.min_cell if offer.contribution else None)


@step("forest.filter", stage="filter")
def filter_trees(site: Site, request: Pool) -> Release[Receipt]:
    """What leaves the site: how many trees it kept from whom, and which features blocked the rest."""
    for source, contribution in request.contributions.items():
        check_trees(source, contribution.trees, site.study.features, request.settings)
    recipient = site.memory[_RECIPIENT] = Recipient(site, request.contributions, request.settings)
    return Release(recipient.receipt, smallest_cell=None, models={MODEL_FILE: recipient.model(site)})


@step("forest.evaluate", stage="evaluate")
def evaluate(site: Site, request: Nothing) -> Release[Assessment]:
    """What leaves the site: cross-validated accuracy, and its loss when a feature is permuted."""
    if _RECIPIENT not in site.memory:
        raise ProtocolError(f"Site {site.name} was asked to evaluate a forest before it received the trees.")
    return cross_validate(site, site.memory[_RECIPIENT])


STEPS = (train, filter_trees, evaluate)
