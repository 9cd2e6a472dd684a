"""Measured quality: what calls and reported outcomes say about models and canaries.

measuring  Quality, which the rest of the gateway uses, and which keeps this process in step with the others
runs       what one request says about the models that it tried
models     each model's figures, in memory
canaries   each canary's figures, in memory
run_index  what an outcome needs to find the calls that it is about
outbox     the counts that this process has yet to write
figures    the running sums, and the transactions that change them
views      what callers and admins send and get
"""

from gateway.quality.measuring import Quality
from gateway.quality.runs import CanarySide, Run
from gateway.quality.views import CanaryStatus, ModelPerformance, Outcome

__all__ = ["CanarySide", "CanaryStatus", "ModelPerformance", "Outcome", "Quality", "Run"]
