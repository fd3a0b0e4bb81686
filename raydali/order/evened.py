"""An end of the epoch that needs no padding."""

from dataclasses import replace

from raydali.order.schedule import Request, Step, StridedSchedule


class EvenedSchedule(StridedSchedule):
    """Short batches, in which the last two steps halve what is left if the last would be nearly empty.

    A rank with no row would have to repeat a sample, and batch normalisation cannot train on one row.
    The steps are as many as ever, and what has been delivered is still a prefix of the epoch.
    """

    def request(self, step: Step) -> Request:
        request = super().request(step)
        if (rows := self._rows_at(step.delivered)) < self.global_batch:
            return request.select(slice(int((self.rows < rows).sum())))
        if self.steps_left(step.delivered) == 1:  # After a halved step it would have that step's number.
            return replace(request, iteration=self.steps_left(0) - 1)
        return request

    def after(self, step: Step) -> Step:
        if self.steps_left(step.delivered) > 1:
            return step._replace(delivered=step.delivered + self._rows_at(step.delivered))
        return step.next_epoch()

    def _rows_at(self, delivered: int) -> int:
        left, batch_size = self.ordering.length - delivered, len(self.rows)
        is_halved = batch_size > 1 and 0 < left - self.global_batch < 2 * self.global_batch // batch_size
        return -(-left // 2) if is_halved else self.global_batch
