"""Several computations side by side, so that one read of the data serves a step of each."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

Question = TypeVar("Question")
Answer = TypeVar("Answer")
Result = TypeVar("Result")


def in_lockstep(
    jobs: Sequence[Callable[[Callable[[Question], Answer]], Result]],
    answer_all: Callable[[dict[int, Question]], dict[int, Answer]],
    can_wait: Callable[[Question], bool] = lambda _: False,
) -> list[Result]:
    """What each job returns. A job is given a function with which to ask its questions.

    Once all unfinished jobs have asked, `answer_all` gets the questions by the jobs' numbers. Each
    job has a thread to keep its place, but only one runs at a time. A job whose question `can_wait`
    goes on only while the others' next questions are being answered.
    """
    questions: SimpleQueue[Question | None] = SimpleQueue()
    answers: list[SimpleQueue[Answer | None]] = [SimpleQueue() for _ in jobs]
    waiting: dict[int, Question] = {}

    def ask(number: int, question: Question) -> Answer:
        questions.put(question)
        if (answer := answers[number].get()) is None:
            raise CancelledError
        return answer

    def await_next(number: int) -> None:
        if (question := questions.get()) is not None:
            waiting[number] = question

    def resume(found: dict[int, Answer]) -> None:
        for number in sorted(found):
            answers[number].put(found.pop(number))
            await_next(number)

    with ThreadPoolExecutor(len(jobs) + 1) as pool:
        try:
            running = []
            for number, job in enumerate(jobs):
                running.append(pool.submit(copy_context().run, job, partial(ask, number)))
                running[-1].add_done_callback(lambda _: questions.put(None))
                await_next(number)
            late: dict[int, Answer] = {}
            while waiting or late:
                asked = {number: waiting.pop(number) for number in sorted(waiting)}
                patient = [number for number in asked if can_wait(asked[number])]
                meanwhile = pool.submit(resume, late)
                found = answer_all(asked) if asked else {}
                meanwhile.result()
                late = {number: found.pop(number) for number in patient}
                resume(found)
        finally:
            for each in answers:
                each.put(None)
    return [each.result() for each in running]
