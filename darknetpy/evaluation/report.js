const classFilter = document.getElementById("class");
const kindFilter = document.getElementById("kind");

function isChosen(filter, values) {
  return filter.value === "" || values.split(" ").includes(filter.value);
}

// An image stays if one of its mistakes has both the class and the kind. Its other mistakes fade.
function applyFilters() {
  let shown = 0;
  for (const card of document.querySelectorAll(".card")) {
    card.hidden = true;
    for (const mistake of card.querySelectorAll("[data-kinds]")) {
      const matches = isChosen(classFilter, mistake.dataset.classes) && isChosen(kindFilter, mistake.dataset.kinds);
      mistake.classList.toggle("faded", !matches);
      card.hidden &&= !matches;
    }
    shown += !card.hidden;
  }
  document.getElementById("count").textContent = `${shown} shown`;
}

if (classFilter) {
  classFilter.onchange = kindFilter.onchange = applyFilters;
  applyFilters();
}
