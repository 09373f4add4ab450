"""Tabs that each hold one page or several."""

from collections.abc import Mapping, Sequence
from functools import partial

from PySide6.QtCore import QSignalBlocker, QSize, Qt
from PySide6.QtWidgets import (
    QButtonGroup,
    QHBoxLayout,
    QMenu,
    QStackedWidget,
    QTabBar,
    QToolButton,
    QVBoxLayout,
    QWidget,
)

from onnxscope.views.widgets.layouts import stacked

Page = tuple[str, QWidget]  # with its title


class _Pages(QStackedWidget):
    """A stack that asks only for its least size. Qt's would wrap the text of every page at each change to one."""

    def hasHeightForWidth(self) -> bool:
        return False

    def sizeHint(self) -> QSize:
        return self.minimumSizeHint()

    def minimumSizeHint(self) -> QSize:
        size = QSize(0, 0)
        for page in filter(None, map(self.widget, range(self.count()))):
            size = size.expandedTo(page.minimumSizeHint())
        return size


class GroupedTabs(QWidget):
    """A row of tabs over a stack of pages.

    A tab with several pages has a menu of them, and returns to the one that it showed last. While it is current, its
    pages also stand as buttons in the same row, which takes no height from them.
    """

    def __init__(self, name: str, tabs: Mapping[str, Sequence[Page]], parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.setAccessibleName(name)
        self.bar = QTabBar(documentMode=True, expanding=False, drawBase=False)
        self.bar.setAccessibleName(name)
        self.pages = _Pages(self)  # Each later change of parent would walk every page's widgets.
        self.buttons: dict[QWidget, QToolButton] = {}  # for the pages that share a tab
        self._tab_of: dict[QWidget, int] = {}
        self._last_shown = [pages[0][1] for pages in tabs.values()]
        self._exclusive = QButtonGroup(self)
        for title, pages in tabs.items():
            self._add_tab(title, pages)

        row = stacked(QHBoxLayout(), self.bar, *self.buttons.values(), spacing=2)
        row.insertSpacing(1, 18)
        row.addStretch()
        self._row = row
        stacked(QVBoxLayout(self), row, self.pages, stretch=self.pages)
        self.bar.currentChanged.connect(self._show_tab)
        self.pages.currentChanged.connect(self._follow_page)
        self._follow_page()

    @property
    def current(self) -> QWidget:
        page = self.pages.currentWidget()
        assert page is not None
        return page

    def add_corner(self, widget: QWidget) -> None:
        """Puts a control that concerns all pages at the end of the row."""
        self._row.addWidget(widget)

    def show_page(self, page: QWidget) -> None:
        self.pages.setCurrentWidget(page)

    def _add_tab(self, title: str, pages: Sequence[Page]) -> None:
        tab = self.bar.addTab(title)
        for _, page in pages:
            self.pages.addWidget(page)
            self._tab_of[page] = tab
        if len(pages) == 1:
            return
        menu = QMenu(self)
        for page_title, page in pages:
            show = partial(self.show_page, page)
            menu.addAction(page_title, show)
            button = QToolButton(autoRaise=True)
            button.setText(page_title)
            button.setCheckable(True)
            button.clicked.connect(show)
            self._exclusive.addButton(button)
            self.buttons[page] = button
        self.bar.setTabButton(tab, QTabBar.ButtonPosition.RightSide, _menu_button(title, menu))

    def _show_tab(self, tab: int) -> None:
        self.show_page(self._last_shown[tab])

    def _follow_page(self) -> None:
        tab = self._tab_of[self.current]
        self._last_shown[tab] = self.current
        with QSignalBlocker(self.bar):
            self.bar.setCurrentIndex(tab)
        for page, button in self.buttons.items():
            button.setVisible(self._tab_of[page] == tab)
            button.setChecked(page is self.current)


def _menu_button(title: str, menu: QMenu) -> QToolButton:
    button = QToolButton(autoRaise=True)
    button.setText("▾")
    button.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    button.setAccessibleName(f"Panes of {title}")
    button.setFixedSize(18, 18)
    # With `setMenu`, the style would draw a second arrow.
    button.pressed.connect(lambda: menu.popup(button.mapToGlobal(button.rect().bottomLeft())))
    menu.aboutToHide.connect(lambda: button.setDown(False))
    return button
