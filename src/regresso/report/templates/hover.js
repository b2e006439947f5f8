// Shows the values at the point of a chart that is nearest to the pointer, or to a tap.
(() => {
  const tip = Object.assign(document.createElement("div"), {className: "tip", hidden: true});
  const ring = Object.assign(document.createElement("div"), {className: "ring", hidden: true});
  document.body.append(ring, tip);

  function show(event) {
    const picture = event.target.closest?.("svg[data-tips]");
    tip.hidden = ring.hidden = !picture;
    if (tip.hidden) return;
    const box = picture.getBoundingClientRect(), scale = box.width / picture.viewBox.baseVal.width;
    const placed = ([x, y]) => [box.left + x * scale, box.top + y * scale];
    const distance = point => Math.hypot(placed(point)[0] - event.clientX, (placed(point)[1] - event.clientY) / 2);
    picture.tips ??= JSON.parse(picture.dataset.tips);
    const nearest = picture.tips.reduce((best, point) => (distance(point) < distance(best) ? point : best));
    const [x, y] = placed(nearest), room = document.documentElement.clientWidth;
    tip.textContent = nearest[2];
    tip.style.left = 0;
    const left = Math.max(Math.min(x - tip.offsetWidth / 2, room - tip.offsetWidth - 4), 4);
    const top = y - tip.offsetHeight - 12;
    Object.assign(tip.style, {left: `${left + scrollX}px`, top: `${(top < 0 ? y + 12 : top) + scrollY}px`});
    Object.assign(ring.style, {left: `${x + scrollX}px`, top: `${y + scrollY}px`});
  }

  document.addEventListener("pointermove", show);
  document.addEventListener("pointerdown", show);
})();
