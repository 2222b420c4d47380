"""A jobs file whose leaf reads in batches."""

from batch_models import RowModel, Words, items_in, shout

from agent_turn import ProviderError
from combinators import extractor

REFUSED = "refused"


def _refuse(request, reply):
    if REFUSED in items_in(request):
        raise ProviderError("The request was rejected.", status=400)
    return reply


read = extractor(Words, batch=10, model=RowModel(shout, _refuse))
