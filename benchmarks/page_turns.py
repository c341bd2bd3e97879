"""Page turns of `rcod review --browser` in headless Chromium: page_turns.py [IMAGE_COUNT]

A turn lasts from the Enter key to the frame that shows the next page with all its images, and
includes the durable write. The default is 835 real CAMO images; a count gives 256×192 blends.
"""

import runpy
import statistics
import sys
import tempfile
import time
from pathlib import Path

from selenium.webdriver import ActionChains, Keys

from inputs import build_blended_source, build_camo_source
from rcod_data.dataset import masks_to_boxes
from review_server import run_server

TURN_COUNT = 15
VIEWING_SECONDS = 1.0
_START_TIMER = """
window.pageTurn = new Promise((resolve) => {
  addEventListener("keydown", (event) => {
    const observer = new MutationObserver(() => {
      observer.disconnect();
      requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - event.timeStamp)));
    });
    observer.observe(document.getElementById("grid"), { childList: true });
  }, { once: true, capture: true });
});
"""


def main() -> None:
    helpers = runpy.run_path(str(Path(__file__).parents[1] / "tests/browser_helpers.py"))
    image_count = int(sys.argv[1]) if sys.argv[1:] else 0
    source = build_blended_source(image_count, (256, 192)) if image_count else build_camo_source()
    with tempfile.TemporaryDirectory() as directory, helpers["start_chromium"]() as driver:
        dataset = masks_to_boxes(source, directory).dataset
        start_time = time.perf_counter()
        with run_server(dataset, "--all") as url:
            print(f"{'until the URL is printed':34} {time.perf_counter() - start_time:7.2f} s")
            driver.get(f"{url}#boxes")
            for viewing_seconds in (VIEWING_SECONDS, 0):
                milliseconds = []
                for _ in range(TURN_COUNT):
                    while driver.execute_script("return document.body.ariaBusy") != "false":
                        time.sleep(0.01)
                    time.sleep(viewing_seconds)
                    driver.execute_script(_START_TIMER)
                    ActionChains(driver, duration=0).send_keys(Keys.ENTER).perform()
                    milliseconds.append(driver.execute_script("return window.pageTurn"))
                title = f"page turn after {viewing_seconds:.0f} s on the page"
                median = statistics.median(milliseconds)
                print(f"{title:34} {median:7.0f} ms median, {max(milliseconds):.0f} ms maximum")
            start_time = time.perf_counter()
        print(f"{'from SIGTERM to the summary':34} {time.perf_counter() - start_time:7.2f} s")


if __name__ == "__main__":
    main()
