import logging
import threading

from raydali.printable import log, warn_once


def test_a_warning_comes_once_though_another_thread_asks_while_it_is_written():
    written = []

    class Handler(logging.Handler):
        def handle(self, record):
            written.append(record.getMessage())
            if len(written) == 1:
                (other := threading.Thread(target=warn_once, args=["100% of it is full."])).start()
                other.join()

    log.addHandler(handler := Handler())
    try:
        warn_once("100% of it is full.")
        warn_once("Something else is.")
    finally:
        log.removeHandler(handler)
    assert written == ["100% of it is full.", "Something else is."]
