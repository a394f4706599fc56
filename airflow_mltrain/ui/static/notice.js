// What the page says about itself. It stays in view, however far the reader has scrolled.

import { signInPage } from "./airflow.js";
import { outerLink } from "./parts.js";

const problem = document.querySelector("#problem");
const paused = document.querySelector("#paused");

export function showProblem(error, isDataShown) {
  problem.hidden = !error;
  const text = error ? `${error.message} ${isDataShown ? "What is shown may be out of date." : ""}` : "";
  if (problem.firstChild?.data === text) return;
  problem.replaceChildren(text, error?.isSignedOut ? outerLink(signInPage(), "Sign in") : "");
}

export function showPaused(isPaused) {
  paused.hidden = !isPaused;
}
